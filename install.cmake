# What `cmake --install` puts under a prefix. scripts/package adds the libraries of a bare machine.
include(GNUInstallDirs)
set(private_folder ${CMAKE_INSTALL_LIBDIR}/lockstep)
set(data_folder ${CMAKE_INSTALL_DATADIR}/lockstep)

# The binary finds its MPI module, and any bundled library, beside itself.
set(programs lockstep)
if(TARGET lockstep_mpi_module)
  list(APPEND programs lockstep_mpi_module)
endif()
set_target_properties(${programs} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN
                      INSTALL_RPATH_USE_LINK_PATH ON)
# Unlike the newer DT_RUNPATH, DT_RPATH also serves the libraries that oneDNN needs.
target_link_options(lockstep PRIVATE LINKER:--disable-new-dtags)
install(TARGETS ${programs} DESTINATION ${private_folder})

file(RELATIVE_PATH way ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
file(CREATE_LINK ${way}/lockstep/lockstep ${PROJECT_BINARY_DIR}/link/lockstep SYMBOLIC)
install(DIRECTORY ${PROJECT_BINARY_DIR}/link/ DESTINATION ${CMAKE_INSTALL_BINDIR})

install(DIRECTORY recipes DESTINATION ${data_folder})
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

install(PROGRAMS scripts/gpu-check DESTINATION ${data_folder}/scripts)
set(benchmark __init__.py gpu.py measure.py peer.py peer_gpt2.py peer_roberta.py report.py)
list(TRANSFORM benchmark PREPEND tests/benchmarks/)
install(FILES ${benchmark} DESTINATION ${data_folder}/tests/benchmarks)
install(FILES tests/peers/sequential.py DESTINATION ${data_folder}/tests/peers)
